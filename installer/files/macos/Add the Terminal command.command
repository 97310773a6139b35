#!/bin/sh
set -eu
for app in "/Applications/Model Studio.app" "$HOME/Applications/Model Studio.app"; do
    if [ -d "$app" ]; then
        echo "This puts model-studio in /usr/local/bin, which needs your password."
        sudo mkdir -p /usr/local/bin
        sudo ln -si "$app/Contents/MacOS/model-studio" /usr/local/bin/model-studio
        exit
    fi
done
echo "First drag Model Studio into Applications." >&2
exit 1
