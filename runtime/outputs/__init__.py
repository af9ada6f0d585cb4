"""Where results go: files, recordings and other programs."""
