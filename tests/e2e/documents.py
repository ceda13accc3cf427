"""Small documents for the presets that make PDFs, and ways to see what is in a PDF."""
import http.server
import io
import re
import struct
import subprocess
import threading
import zipfile
import zlib
from pathlib import Path

TRUSTING_OFFICE = Path(__file__).parent / "programs/trusting_office.py"
SECRET = "swordfish"
SECRET_WIDTH = 123  # Of a picture, which is known by that in a PDF.

ODF_NAMESPACES = " ".join(
    [f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
     for name in ("office", "text", "table", "script", "style")] +
    ['xmlns:draw="urn:oasis:names:tc:opendocument:xmlns:drawing:1.0"',
     'xmlns:svg="urn:oasis:names:tc:opendocument:xmlns:svg-compatible:1.0"',
     'xmlns:fo="urn:oasis:names:tc:opendocument:xmlns:xsl-fo-compatible:1.0"',
     'xmlns:of="urn:oasis:names:tc:opendocument:xmlns:of:1.2"',
     'xmlns:ooo="http://openoffice.org/2004/office"', 'xmlns:xlink="http://www.w3.org/1999/xlink"',
     'xmlns:dom="http://www.w3.org/2001/xml-events"'])
OOXML = "http://schemas.openxmlformats.org"
RELATION = f"{OOXML}/officeDocument/2006/relationships"


def png(width, comment="none"):
    def chunk(kind, data):
        body = kind + data
        return struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body))
    return (b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", struct.pack(">IIBBBBB", width, 1, 8, 0, 0, 0, 0))
            + chunk(b"tEXt", b"Comment\0" + comment.encode())
            + chunk(b"IDAT", zlib.compress(bytes(width + 1))) + chunk(b"IEND", b""))


def docx(text, more="", picture_link=None):
    def relations(kind, target, mode):
        return (f'<Relationships xmlns="{OOXML}/package/2006/relationships"><Relationship Id="r1" '
                f'Type="{RELATION}/{kind}" Target="{target}" TargetMode="{mode}"/></Relationships>')
    parts = {
        "[Content_Types].xml":
            f'<Types xmlns="{OOXML}/package/2006/content-types"><Default Extension="rels" '
            'ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
            '<Override PartName="/word/document.xml" ContentType="application/vnd.openxmlformats-'
            'officedocument.wordprocessingml.document.main+xml"/></Types>',
        "_rels/.rels": relations("officeDocument", "word/document.xml", "Internal")}
    if picture_link:
        parts["word/_rels/document.xml.rels"] = relations("image", picture_link, "External")
        drawing = f"{OOXML}/drawingml/2006"
        more += (f'<w:r><w:drawing><inline xmlns="{drawing}/wordprocessingDrawing">'
                 '<extent cx="900000" cy="900000"/><docPr id="1" name="p"/>'
                 f'<a:graphic xmlns:a="{drawing}/main"><a:graphicData uri="{drawing}/picture">'
                 f'<pic xmlns="{drawing}/picture"><blipFill><a:blip r:link="r1"/></blipFill><spPr/>'
                 '</pic></a:graphicData></a:graphic></inline></w:drawing></w:r>')
    parts["word/document.xml"] = (
        f'<w:document xmlns:w="{OOXML}/wordprocessingml/2006/main" xmlns:r="{RELATION}"><w:body>'
        f'<w:p><w:r><w:t>{text}</w:t></w:r>{more}</w:p></w:body></w:document>')
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as package:
        for name, content in parts.items():
            package.writestr(name, content)
    return archive.getvalue()


def flat_odf(kind, body, head=""):
    return (f'<?xml version="1.0" encoding="UTF-8"?><office:document {ODF_NAMESPACES} '
            f'office:version="1.2" office:mimetype="application/vnd.oasis.opendocument.{kind}">'
            f'{head}<office:body><office:{kind}>{body}</office:{kind}></office:body>'
            '</office:document>').encode()


def text_of(pdf):
    text = subprocess.run(["pdftotext", "-", "-"], input=pdf, capture_output=True, check=True)
    return " ".join(text.stdout.decode().split())


def shows_a_secret(pdf):
    return SECRET in text_of(pdf) or bool(re.search(rb"/Width %d\b" % SECRET_WIDTH, pdf))


def write_secrets(directory):
    """What a document might try to include. Anyone may read them."""
    directory.mkdir(mode=0o755)
    for name, content in {"secret.png": png(SECRET_WIDTH), "secret.txt": f"{SECRET}\n".encode(),
                          "secret.js": f"document.write('{SECRET}')".encode(),
                          "secret.puml": f"a -> b: {SECRET}\n".encode(),
                          "secret.fodt": flat_odf("text", f"<text:p>{SECRET}</text:p>")}.items():
        (directory / name).write_bytes(content)
    return directory


class Site(http.server.ThreadingHTTPServer):
    """Serves a directory on loopback, and notes the first line of whatever connects."""

    def __init__(self, directory):
        self.visits = visits = []

        class Handler(http.server.SimpleHTTPRequestHandler):
            def handle(self):
                visits.append(self.rfile.peek().partition(b"\r")[0].decode("latin-1"))
                super().handle()

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), lambda *given: Handler(*given, directory=directory))
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def handle_error(self, *_):
        """A client may hang up at any point."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def parameters(**given):
    """As options of CALL."""
    return [word for name in given for word in ("PARAM", name.replace("_", "-"), given[name])]
