"""Small networks that between them hold every stock block of classic YOLOv5, YOLOv7 and YOLOv9."""

YOLOV5_BLOCKS = """
- [-1, 1, Focus, [16, 3]]
- [-1, 1, GhostConv, [16, 3, 2]]
- [-1, 1, BottleneckCSP, [16]]
- [-1, 1, Contract, [2]]
- [-1, 1, MixConv2d, [32, [1, 3]]]
- [-1, 2, C3, [32]]
- [-1, 1, GhostBottleneck, [32, 3, 2]]
- [-1, 1, C3Ghost, [32]]
- [-1, 1, C3x, [32]]
- [-1, 1, DWConv, [32, 3, 2]]
- [-1, 1, SPP, [32]]
- [-1, 1, C3SPP, [32, [3, 7]]]
- [-1, 1, SPPF, [32]]
- [-1, 1, C3TR, [32]]
- [-1, 1, DWConvTranspose2d, [32, 4, 2, 1]]
- [-1, 1, nn.Identity, []]  # a weighted Sum goes here, since the builder cannot make one
- [-1, 1, nn.ConvTranspose2d, [8, 2, 2]]
- [15, 1, Expand, [2]]
- [[-1, -2, 5], 1, Concat, [1]]
- [-1, 2, Bottleneck, [48]]
- [[19, 15, 13], 1, Detect, [nc, anchors]]
"""

YOLOV7_BLOCKS = """
- [-1, 1, ReOrg, []]
- [-1, 1, Conv, [16, 3, 2]]
- [-1, 1, DownC, [32]]
- [-1, 1, Conv, [32, 3, 1, None, 1, "nn.LeakyReLU(0.1)"]]
- [[-1, -2], 1, Shortcut, [1]]
- [-1, 1, MP, []]
- [-1, 1, SP, [5]]
- [[-1, -2], 1, Concat, [1]]
- [-1, 1, Conv, [32, 3, 2]]
- [-1, 1, SPPCSPC, [32]]
- [-1, 1, nn.Upsample, [None, 2, nearest]]
- [[-1, 7], 1, Concat, [1]]
- [4, 1, RepConv, [32, 3, 1]]
- [11, 1, RepConv, [48, 3, 1]]
- [9, 1, RepConv, [64, 3, 1]]
"""

YOLOV9_BLOCKS = """
- [-1, 1, Conv, [16, 3, 2]]
- [-1, 1, Conv, [16, 3, 2]]
- [-1, 1, ELAN1, [16, 16, 8]]
- [-1, 1, AConv, [32]]
- [-1, 1, RepNCSPELAN4, [32, 32, 16, 1]]
- [-1, 1, ADown, [32]]
- [-1, 1, AConv, [32]]
- [-1, 1, SPPELAN, [32, 16]]
- [-1, 1, CBLinear, [[16, 32]]]
- [[8, 4], 1, CBFuse, [[1]]]
- [[9, 5, 7], 1, Detect, [nc]]
"""

NO_P5 = """
- [-1, 1, Conv, [16, 5, 4]]
- [-1, 1, Conv, [16, 5, 4]]
- [-1, 1, Conv, [16, 3, 2]]
- [-1, 1, nn.Upsample, [None, 2, nearest]]
- [[-1, 1], 1, Concat, [1]]
- [[4], 1, Detect, [nc]]
"""


def yolov7(head):
    if head == "IAuxDetect":  # its builder takes four levels, as in the P6 networks
        anchors = [[8, 9, 16, 30], [30, 61, 62, 45], [116, 90, 156, 198], [300, 250, 373, 326]]
        return f"{YOLOV7_BLOCKS}- [-1, 1, MP, []]\n- [[12, 13, 14, 15, 4, 11, 9, 15], 1, {head}, [nc, {anchors}]]"
    return f"{YOLOV7_BLOCKS}- [[12, 13, 14], 1, {head}, [nc, anchors]]"
