//! What `--check-config` says of the built-in Tor's settings.

use crate::support::{Config, Node};

const PLAIN: &str = "127.0.0.1:1 0123456789ABCDEF0123456789ABCDEF01234567";

/// The error for these keys of `[net]`, beside a file `arti.toml` with these contents.
fn error(net: &str, arti_config: &str) -> String {
    let node = Node::new(Config::with(format!("[net]\n{net}")));
    node.write_config();
    std::fs::write(node.home().join("arti.toml"), arti_config).unwrap();
    let output = node.command().arg("--check-config").current_dir(node.home()).output().unwrap();
    assert_eq!(output.status.success(), output.stderr.is_empty());
    String::from_utf8(output.stderr).unwrap()
}

#[track_caller]
fn assert_refused(net: &str, arti_config: &str, why: &str) {
    let error = error(net, arti_config);
    assert!(error.contains(why), "{error:?}");
}

#[test]
fn bridge_lines_are_taken_as_people_paste_them() {
    let obfs4 = format!("obfs4 {PLAIN} cert=x iat-mode=0");
    assert_eq!(error(&format!("tor_bridges = ['{obfs4}', \"  Bridge {obfs4}\\r\"]"), ""), "");
    assert_eq!(error(&format!("tor_bridges = ['{PLAIN}']\ntor_obfs4_program = '/absent'"), ""), "");
}

#[test]
fn bridges_that_could_not_be_used_stop_the_node() {
    let bridges = format!("tor_bridges = ['obfs4 {PLAIN} cert=x iat-mode=0']");
    let cut_short = format!("tor_bridges = ['{PLAIN}', 'obfs4 127.0.0.1:1']");
    assert_refused(&cut_short, "", "net.tor_bridges: item 2: ");
    assert_refused(&format!("{bridges}\ntor_obfs4_program = '/absent'"), "", "there is no /absent");
    for daemon in ["tor_client = 'daemon'", "tor_socks5_proxy = 'socks5://127.0.0.1:9150'"] {
        assert_refused(&format!("{bridges}\n{daemon}"), "", "chooses a daemon");
    }
}

#[test]
fn a_slip_in_artis_own_settings_is_refused() {
    let net = "tor_arti_config = 'arti.toml'";
    assert_eq!(error(net, "\u{feff}[vanguards]\r\nmode = 'full'\r\n"), "");
    assert_refused(net, "[tor_netwrok]\nx = 1", "no setting tor_netwrok");
    assert_refused(net, "vanguards.mode = 'disabled'", "must not be disabled");
    assert_refused("tor_arti_config = 'absent.toml'", "", "absent.toml");
}
