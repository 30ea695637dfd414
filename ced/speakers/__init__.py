"""Who said each word. A speaker model turns short stretches of speech into embeddings, which are clustered.

`labeller` chooses the audio to embed for a live stream, and `diarization` for a finished recording. Both give
their embeddings to `voices`. A *voice* is a cluster of embeddings, and a *speaker* is a voice with a number.
"""
