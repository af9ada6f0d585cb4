# What the service runs. The keys are those of `fruitjet serve --help`.
# After a change, run: sudo systemctl restart fruitjet

# `fruitjet deploy` rewrites this line. By hand, name a file in /var/lib/fruitjet/models: the service cannot see /home.
model: strawberry

# csi:0, usb:0, an rtsp:// address, a video, or simulated; or a list of them.
source: simulated

# Open to the network, behind a token. 127.0.0.1 keeps it to this board.
host: 0.0.0.0
port: 8000
