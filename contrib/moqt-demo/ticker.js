// A worker that answers each message after that many milliseconds. A hidden tab's own timers fire
// only once a second, and the publisher's tab is hidden while the viewer's is shown.

onmessage = ({ data }) => setTimeout(() => postMessage(null), data);
