"""A plugin for pydicom that decodes lossless JPEG, 12-bit JPEG and JPEG-LS with imagecodecs.

Archives often compress CT and MR in these ways, which pydicom cannot decode with Pillow alone.
The names here are those of pydicom's interface for plugins.
"""

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

SYNTAXES = [uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1]
SYNTAXES += uid.JPEGLSTransferSyntaxes


def is_available(syntax: str) -> bool:
    return syntax in SYNTAXES


def decode_frame(source: bytes, runner: DecodeRunner) -> bytes:
    if runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        values = imagecodecs.jpegls_decode(source)
    else:
        # pydicom converts the colour model itself, so the decoder must leave it as it is.
        model = "RGB" if runner.samples_per_pixel == 3 else None
        values = imagecodecs.jpeg8_decode(source, colorspace=model, outcolorspace=model)
    if runner.samples_per_pixel > 1:
        runner.set_option("planar_configuration", int(values.shape[-1] != runner.samples_per_pixel))
    return values.astype(f"<u{runner.bits_allocated // 8}").tobytes()


def register() -> None:
    for decoder in map(get_decoder, SYNTAXES):
        decoder.add_plugin("latentinv", (__name__, decode_frame.__name__))
