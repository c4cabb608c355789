//! For programs that need a terminal.

use std::process::Command;

use tempfile::TempDir;

use super::{poll, wait_until};

/// A program on a tmux server of its own.
pub struct Terminal(TempDir);

impl Terminal {
    /// Runs `command` in a new, empty home.
    pub fn start(command: &str) -> Self {
        let terminal = Self(tempfile::tempdir().unwrap());
        terminal.tmux(&[
            "-u",
            "-f",
            "/dev/null",
            "new-session",
            "-d",
            "-x",
            "120",
            "-y",
            "24",
            command,
        ]);
        terminal
    }

    /// What this command of tmux prints.
    pub fn tmux(&self, args: &[&str]) -> String {
        let mut tmux = Command::new("tmux");
        tmux.current_dir(self.0.path()).args(["-S", "socket"]).args(args).env_remove("TMUX");
        let output = tmux
            .env("HOME", self.0.path())
            .env("LC_ALL", "C.UTF-8")
            .output()
            .expect("tmux is needed");
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// Typed in two steps, or irssi takes it for a paste.
    #[track_caller]
    pub fn enter(&self, line: &str) {
        self.tmux(&["send-keys", "-l", line]);
        self.expect(line);
        self.tmux(&["send-keys", "Enter"]);
    }

    /// Answers a `prompt` once the program has switched the terminal's echo off.
    #[track_caller]
    pub fn answer_unseen(&self, prompt: &str, line: &str) {
        self.expect(prompt);
        let device = self.tmux(&["display-message", "-p", "#{pane_tty}"]);
        wait_until("the echo is off", || {
            let settings = Command::new("stty").args(["-F", device.trim()]).output().unwrap();
            String::from_utf8_lossy(&settings.stdout).split_whitespace().any(|it| it == "-echo")
        });
        self.tmux(&["send-keys", line, "Enter"]);
    }

    /// What it shows now.
    pub fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    /// The screen, once it shows `text`.
    #[track_caller]
    pub fn expect(&self, text: &str) -> String {
        let screen = || self.screen();
        poll(|| Some(screen()).filter(|screen| screen.contains(text)))
            .unwrap_or_else(|| panic!("no {text:?} on the screen:\n{}", screen()))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}
