#!/usr/bin/python3
"""Has a running LibreOffice turn a text document into a PDF.

Usage: procpool with -- ./to_pdf.py %{port} DOCUMENT PDF
"""
import os
import sys
from pathlib import Path

import uno
from com.sun.star.beans import PropertyValue

port, source, target = sys.argv[1:]

local = uno.getComponentContext()
resolver = local.ServiceManager.createInstance("com.sun.star.bridge.UnoUrlResolver")
office = resolver.resolve(f"uno:socket,host=127.0.0.1,port={port};urp;StarOffice.ServiceManager")
desktop = office.createInstance("com.sun.star.frame.Desktop")

# Read-only, or a lock file would keep other workers from opening the same document.
options = [PropertyValue(Name=name, Value=True) for name in ("Hidden", "ReadOnly")]
document = desktop.loadComponentFromURL(Path(source).resolve().as_uri(), "_blank", 0, options)
if document is None:
    sys.exit(f"LibreOffice cannot read {source}")

# An exception needs no cleanup: `procpool with` replaces the worker when its command fails.
as_pdf = [PropertyValue(Name="FilterName", Value="writer_pdf_Export")]
document.storeToURL(Path(target).resolve().as_uri(), as_pdf)
document.close(True)

# UNO's threads now and then crash Python while it shuts down.
os._exit(0)
