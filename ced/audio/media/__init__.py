"""Reading audio and video containers through FFmpeg, and detecting the audio that a damaged one has lost."""
