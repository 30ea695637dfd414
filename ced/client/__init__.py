"""The websocket client. Its public name is `ced.serving.client`."""
