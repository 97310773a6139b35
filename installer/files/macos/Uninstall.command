#!/bin/sh
set -eu
printf 'Move Model Studio to the Trash? Your settings, recipes and models are kept. Type y and Enter: '
read -r answer
[ "$answer" = y ] || exit 0
for app in "/Applications/Model Studio.app" "$HOME/Applications/Model Studio.app"; do
    if [ "$(readlink /usr/local/bin/model-studio)" = "$app/Contents/MacOS/model-studio" ]; then
        sudo rm /usr/local/bin/model-studio
    fi
    if [ -d "$app" ]; then
        mv "$app" "$HOME/.Trash/Model Studio $(date '+%Y-%m-%d %H.%M.%S').app"
    fi
done
echo "Model Studio is removed."
