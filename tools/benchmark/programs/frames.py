"""Imports pandas, and answers each line with its pid and a sum that pandas has worked out."""

import os
import sys

import pandas

for line in sys.stdin:
    print(os.getpid(), pandas.Series(map(int, line.split())).sum())
