"""Builds images and PDFs for tests."""

import io
import random

from PIL import Image
from pypdf import PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject


def build_image(size=(8, 8), image_format="PNG", mode="RGB", *, is_noise=False, **save_options):
    image, stream = Image.new(mode, size), io.BytesIO()
    if is_noise:
        image.frombytes(random.Random(1).randbytes(len(image.tobytes())))
    image.save(stream, image_format, **save_options)
    return stream.getvalue()


def build_pdf(page_count, *, padding_bytes=0, password=None, has_text=True):
    """Return a PDF whose pages say `Page N`, and each have a comment of `padding_bytes`."""
    writer, stream = PdfWriter(), io.BytesIO()
    font = DictionaryObject(
        {NameObject("/Subtype"): NameObject("/Type1"), NameObject("/BaseFont"): NameObject("/Courier")}
    )
    for number in range(1, page_count + 1):
        page, content = writer.add_blank_page(200, 200), ContentStream(None, None)
        content.set_data(b"%" + b"x" * padding_bytes + b"\n" + (b"BT /F 12 Tf (Page %d) Tj ET" % number) * has_text)
        page.replace_contents(content)
        page["/Resources"][NameObject("/Font")] = DictionaryObject({NameObject("/F"): font})
    if password is not None:
        writer.encrypt(password, "owner")
    writer.write(stream)
    return stream.getvalue()
