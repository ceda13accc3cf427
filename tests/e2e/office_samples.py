"""Documents of each kind for LibreOffice, and what must be equal in two conversions of one."""
import base64
import io
import re
import subprocess
import zipfile
from pathlib import Path

from documents import SECRET, docx, flat_odf, png

SIZE = 'svg:width="8cm" svg:height="8cm"'
FONT = "Lodger Sans Mono"  # No system has it.
INCLUDING_RTF = rb'{\rtf1 own{\field{\*\fldinst INCLUDEPICTURE "%b" \\d}{\fldrslt}}\par}'
MACRO = flat_odf("text", "<text:p>own</text:p>", f"""<office:scripts>
    <office:script script:language="ooo:Basic"><ooo:libraries>
    <ooo:library-embedded ooo:name="Standard"><ooo:module ooo:name="M"><ooo:source-code>
        Sub Main(event)
            event.Source.Text.String = "{SECRET}"
        End Sub
    </ooo:source-code></ooo:module></ooo:library-embedded></ooo:libraries></office:script>
    <office:event-listeners><script:event-listener script:language="ooo:script"
        script:event-name="dom:load"
        xlink:href="vnd.sun.star.script:Standard.M.Main?language=Basic&amp;location=document"/>
    </office:event-listeners></office:scripts>""")


def slide(content):
    return flat_odf("presentation", f"<draw:page><draw:frame {SIZE}>{content}</draw:frame>"
                                    "</draw:page>")


def sheet(cell):
    return flat_odf("spreadsheet", "<table:table><table:table-column/><table:table-row>"
                                   f"{cell}</table:table-row></table:table>")


def linking_to(base):
    """Documents that would each show a secret from under that URL."""
    picture = f'xlink:href="{base}/secret.png"'
    return {
        "picture": flat_odf("text", f'<text:p><draw:frame {SIZE}><draw:image {picture}/>'
                                    '</draw:frame></text:p>'),
        "section": flat_odf("text", '<text:section text:name="a"><text:section-source xlink:href='
                                    f'"{base}/secret.fodt"/><text:p/></text:section>'),
        "background": flat_odf(
            "text", '<text:p text:style-name="P">own</text:p>',
            '<office:automatic-styles><style:style style:name="P" style:family="paragraph">'
            f'<style:paragraph-properties><style:background-image {picture}/>'
            '</style:paragraph-properties></style:style></office:automatic-styles>'),
        "docx": docx("own", picture_link=f"{base}/secret.png"),
        "html": f'<html><body background="{base}/secret.png">own</body></html>'.encode(),
        "slide": slide(f'<draw:object xlink:href="{base}/secret.fodt"/>'),
    }


def own_font():
    font = Path("/usr/share/fonts/truetype/dejavu/DejaVuSansMono.ttf").read_bytes()
    for encoding in "ascii", "utf-16-be":
        font = font.replace("DejaVu".encode(encoding), "Lodger".encode(encoding))
    return font


def binary(data):
    return f"<office:binary-data>{base64.b64encode(data).decode()}</office:binary-data>"


def styles(landscape, more=""):
    width, height = (29.7, 21) if landscape else (21, 29.7)
    return f"""<office:automatic-styles>{more}<style:page-layout style:name="paper">
        <style:page-layout-properties fo:page-width="{width}cm" fo:page-height="{height}cm"
            style:print-orientation="{"landscape" if landscape else "portrait"}"/>
        </style:page-layout></office:automatic-styles><office:master-styles>
        <style:master-page style:name="Standard" style:page-layout-name="paper"/>
        <style:master-page style:name="Default" style:page-layout-name="paper"/>
        </office:master-styles>"""


def letter(text="Crème brûlée", landscape=False):
    """It has three pages."""
    new_page = ('<style:style style:name="new" style:family="paragraph">'
                '<style:paragraph-properties fo:break-before="page"/></style:style>'
                '<style:style style:name="top" style:family="graphic"><style:graphic-properties '
                'style:vertical-pos="middle" style:vertical-rel="baseline"/></style:style>')
    return flat_odf("text", f"""<text:h>{text}</text:h><text:p>{"many words " * 40}</text:p>
        <text:p><draw:frame text:anchor-type="as-char" draw:style-name="top" {SIZE}><draw:image>
        {binary(png(9))}</draw:image></draw:frame></text:p>
        <text:p text:style-name="new">two</text:p><text:p text:style-name="new">three</text:p>""",
                    styles(landscape, new_page))


def accounts(text="Crème, brûlée", landscape=False):
    return flat_odf("spreadsheet", f"""<table:table table:name="Prices"><table:table-column/>
        <table:table-row><table:table-cell><text:p>{text}</text:p></table:table-cell>
        <table:table-cell office:value-type="float" office:value="1.5"/>
        <table:table-cell table:formula="of:=[.B1]*3"/></table:table-row></table:table>""",
                    styles(landscape))


def talk(text="Crème brûlée"):
    return flat_odf("presentation", "".join(
        f"<draw:page><draw:frame {SIZE}><draw:text-box><text:p>{each}</text:p></draw:text-box>"
        "</draw:frame></draw:page>" for each in (text, "two")))


def in_own_font(embedded, text="text"):
    source = (f"<svg:font-face-src><svg:font-face-uri>{binary(own_font())}"
              '<svg:font-face-format svg:string="truetype"/></svg:font-face-uri>'
              "</svg:font-face-src>")
    return flat_odf("text", f'<text:p text:style-name="own">{text}</text:p>', f"""
        <office:font-face-decls><style:font-face style:name="F" svg:font-family="'{FONT}'">
        {source * embedded}</style:font-face></office:font-face-decls>
        <office:automatic-styles><style:style style:name="own" style:family="paragraph">
        <style:text-properties style:font-name="F"/></style:style></office:automatic-styles>""")


def shows_own_font(pdf):
    return FONT.replace(" ", "").encode() in pdf


# The time of the conversion, and names that LibreOffice draws at random.
CHANCE = re.compile(rb"\d{4}-\d\d-\d\dT[\d:.]+|/(?:Creation|Mod)Date ?\(.*?\)|/ID ?\[[^]]*\]"
                    rb'|/DocChecksum /\w+|\{[0-9A-F-]{36}\}')


def essence(result):
    if result.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(result)) as package:
            return {name: CHANCE.sub(b"", package.read(name)) for name in package.namelist()
                    if name != "settings.xml"}  # What a window would show.
    if b"<pdfaid:part>" in result:  # Its colour profile has the time in it, compressed.
        return looks_of(result), re.findall(rb"<pdfaid:(?:part|conformance)>(\w)", result)
    return CHANCE.sub(b"", result)


def looks_of(pdf):
    """The size and the pixels of each page."""
    return subprocess.run(["pdftoppm", "-r", "50"], input=pdf, capture_output=True,
                          check=True).stdout
