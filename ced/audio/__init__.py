"""Audio input: files, sockets and the microphone, then resampling, voice detection and log-mel features."""
