"""How master and workers talk: framed links, tunnels through them, and TLS."""
