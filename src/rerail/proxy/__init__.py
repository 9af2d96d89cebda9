"""The server that ties the guard, the codecs and the engines to sockets."""
