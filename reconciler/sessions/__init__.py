"""Opens, shares and cancels sessions on the databases that Connections name."""
