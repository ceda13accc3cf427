#!/usr/bin/python3
"""Has a leased LibreOffice convert documents with their macros run and their links followed.

usage: trusting_office.py PORT pdf|locked.docx|locked.odt DOCUMENT...
"""
import os
import sys
from pathlib import Path

import uno
from com.sun.star.beans import NamedValue, PropertyValue
from com.sun.star.document.MacroExecMode import ALWAYS_EXECUTE_NO_WARN
from com.sun.star.document.UpdateDocMode import FULL_UPDATE

KEY = uno.Any("[]com.sun.star.beans.NamedValue", (
    NamedValue("CryptoType", "StrongEncryptionDataSpace"), NamedValue("OOXPassword", "sesame")))
FORMATS = {"pdf": {"FilterName": "writer_pdf_Export"},
           "locked.docx": {"FilterName": "MS Word 2007 XML", "EncryptionData": KEY},
           "locked.odt": {"FilterName": "writer8", "Password": "sesame"}}


def properties(**values):
    return [PropertyValue(Name=name, Value=value) for name, value in values.items()]


port, extension, *sources = sys.argv[1:]
local = uno.getComponentContext()
resolver = local.ServiceManager.createInstance("com.sun.star.bridge.UnoUrlResolver")
office = resolver.resolve(f"uno:socket,host=127.0.0.1,port={port};urp;StarOffice.ServiceManager")
desktop = office.createInstance("com.sun.star.frame.Desktop")

for source in sources:
    url = Path(source).resolve().as_uri()
    document = desktop.loadComponentFromURL(url, "_blank", 0, properties(
        MacroExecutionMode=ALWAYS_EXECUTE_NO_WARN, UpdateDocMode=FULL_UPDATE))
    if hasattr(document, "updateLinks"):
        document.updateLinks()
    document.storeToURL(f"{url}.{extension}", properties(**FORMATS[extension]))
    document.close(True)

# UNO's threads now and then crash Python while it shuts down.
os._exit(0)
