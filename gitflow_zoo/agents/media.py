"""Converts images and PDF pages to content parts that are within the limits of a model API."""

import base64
import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager

lazy from PIL import Image, ImageOps, UnidentifiedImageError
lazy from pypdf import PdfReader, PdfWriter

from gitflow_zoo.agents.providers.base import DocumentPart, ImagePart
from gitflow_zoo.errors import TaskError
from gitflow_zoo.spec.agent_config import Agent

PDF_TYPE = "application/pdf"
_IMAGE_TYPES_BY_FORMAT = {"PNG": "image/png", "JPEG": "image/jpeg", "GIF": "image/gif", "WEBP": "image/webp"}
IMAGE_TYPES = tuple(_IMAGE_TYPES_BY_FORMAT.values())

MAX_IMAGE_SIDE_PIXELS = 2000
"""The API's limit for a request with more than 20 images, which any conversation can become."""
MAX_IMAGE_BYTES = 1_500_000
MAX_DECODED_PIXEL_COUNT = 120_000_000
"""A small file can declare any size, and decoding needs 4 bytes for each pixel."""
MAX_PDF_BYTES = 12_000_000
MAX_PDF_PAGE_COUNT = 20


class AttachmentBudget:
    """The share of a request's size and page limits that one source of attachments may use. An image is one page."""

    def __init__(self, max_bytes: int, max_page_count: int) -> None:
        self.remaining_bytes, self.remaining_page_count = max_bytes, max_page_count

    def try_reserve(self, part: ImagePart | DocumentPart, page_count: int = 1) -> bool:
        """Deduct `part` and return True if it fits."""
        byte_count = len(part.base64_data) * 3 // 4
        if byte_count > self.remaining_bytes or page_count > self.remaining_page_count:
            return False
        self.remaining_bytes -= byte_count
        self.remaining_page_count -= page_count
        return True


def supports_pdf_documents(agent: Agent) -> bool:
    """Return True for Claude. The servers of other models may silently drop a PDF."""
    return "claude" in agent.model.lower()


def build_media_part(media_type: str, data: bytes) -> ImagePart | DocumentPart:
    """Return `data` as a document or an image, or raise `TaskError` if it cannot be sent.

    An image gets the type of its content, whatever `media_type` is, and is scaled down if necessary.
    """
    if media_type != PDF_TYPE:
        media_type, data = _fit_image(data)
        return ImagePart(media_type, base64.b64encode(data).decode())
    if len(data) > MAX_PDF_BYTES:
        raise TaskError(f"the PDF has {len(data):,} bytes, and the limit is {MAX_PDF_BYTES:,}; send fewer pages")
    return DocumentPart(media_type, base64.b64encode(data).decode())


def _fit_image(data: bytes) -> tuple[str, bytes]:
    """Return the media type and the bytes of a version of the image `data` that is within the limits."""
    Image.MAX_IMAGE_PIXELS = None  # Pillow's own check only prints a warning for some sizes.
    try:
        with Image.open(io.BytesIO(data), formats=list(_IMAGE_TYPES_BY_FORMAT)) as image:
            if image.width * image.height > MAX_DECODED_PIXEL_COUNT:
                raise TaskError(f"the image has {image.width} x {image.height} pixels, too many to decode; resize it")
            image.load()
            media_type = _IMAGE_TYPES_BY_FORMAT.get(image.format or "")  # A camera's JPEG can have the format MPO.
            if media_type and len(data) <= MAX_IMAGE_BYTES and max(image.size) <= MAX_IMAGE_SIDE_PIXELS:
                return media_type, data
            return _reencode_image(image)
    except TaskError:
        raise
    except Exception as error:  # Pillow raises many exception types for a corrupt file.
        cause = "not a valid PNG, JPEG, GIF or WebP file" if isinstance(error, UnidentifiedImageError) else error
        raise TaskError(f"the image cannot be decoded ({cause}); save it again") from None


def _reencode_image(source: Image.Image) -> tuple[str, bytes]:
    """Return `source` scaled to the limits, as PNG if it is lossless and fits, or else as JPEG."""
    image_format = "PNG" if source.format in ("PNG", "GIF") else "JPEG"
    if source.mode == "I;16":  # `convert` would clip 16-bit values to 255.
        source = source.point(lambda value: value / 256)
    image = source.convert("RGBA" if source.has_transparency_data else "RGB")
    side_pixels = MAX_IMAGE_SIDE_PIXELS
    while True:
        image.thumbnail((side_pixels, side_pixels))
        image, stream = ImageOps.exif_transpose(image), io.BytesIO()
        if image_format == "JPEG" and image.mode == "RGBA":
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
        image.save(stream, image_format, quality=85, icc_profile=None)
        if stream.tell() <= MAX_IMAGE_BYTES:
            return _IMAGE_TYPES_BY_FORMAT[image_format], stream.getvalue()
        if image_format == "JPEG":
            side_pixels = max(image.size) * 3 // 4
        image_format = "JPEG"


class PdfDocument:
    """A PDF file. The constructor and every method raise `TaskError` if it is corrupt or needs a password."""

    def __init__(self, data: bytes) -> None:
        logging.getLogger("pypdf").setLevel(logging.CRITICAL)
        with _convert_pdf_errors():
            self._data, self._reader = data, PdfReader(io.BytesIO(data))
            self.page_count = len(self._reader.pages)
        if not self.page_count:
            raise TaskError("the PDF has no pages; save it again")

    def build_document_part(self, pages: range, budget: AttachmentBudget) -> ImagePart | DocumentPart | None:
        """Return the zero-based `pages` as a part that is deducted from `budget`, or None if they do not fit."""
        if len(pages) > budget.remaining_page_count:
            return None
        data = self._data
        if len(pages) < self.page_count or self._reader.is_encrypted:  # The API rejects even an empty password.
            with _convert_pdf_errors():
                writer, stream = PdfWriter(), io.BytesIO()
                for index in pages:
                    writer.add_page(self._reader.pages[index])
                writer.write(stream)
            data = stream.getvalue()
        if len(data) > min(budget.remaining_bytes, MAX_PDF_BYTES):
            return None
        part = build_media_part(PDF_TYPE, data)
        return part if budget.try_reserve(part, len(pages)) else None

    def extract_page_text(self, index: int) -> str:
        with _convert_pdf_errors():
            return self._reader.pages[index].extract_text().strip().encode(errors="replace").decode()


@contextmanager
def _convert_pdf_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # pypdf can raise almost any exception for a corrupt file.
        raise TaskError(f"the PDF cannot be parsed ({error}); save it again, with no password") from None
