"""The parameter shapes of well-known models."""

Shapes = list[tuple[int, ...]]


def resnet50() -> Shapes:
    def convolution(out: int, inputs: int, size: int) -> Shapes:
        return [(out, inputs, size, size), (out,), (out,)]

    shapes, inputs = convolution(64, 3, 7), 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        shapes += convolution(4 * width, inputs, 1)
        for _ in range(blocks):
            shapes += convolution(width, inputs, 1) + convolution(width, width, 3)
            shapes += convolution(inputs := 4 * width, width, 1)
    return [*shapes, (1000, 2048), (1000,)]


def gpt2_small() -> Shapes:
    norm, width = [(768,), (768,)], 768
    layers = (width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)
    block = 2 * norm + [shape for layer in layers for shape in (layer, layer[1:])]
    return [(50257, width), (1024, width), *12 * block, *norm]


MODELS = {"ResNet-50": resnet50(), "GPT-2 small": gpt2_small()}
