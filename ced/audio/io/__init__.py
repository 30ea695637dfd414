"""Audio from files, sockets and microphones."""
