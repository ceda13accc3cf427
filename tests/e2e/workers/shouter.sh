#!/bin/sh
# shouter.py, for the shell.
sleep "$1"
echo "model loaded"
while read -r line; do
    sleep 0.05
    echo "$line" | tr '[:lower:]' '[:upper:]'
done
