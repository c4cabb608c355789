"""What `bench` and `abuse` share: real servers on loopback, an IRC client, and a scripted peer."""
