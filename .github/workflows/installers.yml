# Builds each installer on its own system, installs it there, and runs `model-studio doctor`.
name: Installers

on:
  workflow_dispatch:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  stb:
    name: The stb headers, which every installer holds
    runs-on: ubuntu-24.04
    steps:
      - run: sudo apt-get update && sudo apt-get install --yes libstb-dev
      - uses: actions/upload-artifact@v4
        with:
          name: stb
          path: /usr/include/stb/stb_image*.h

  installer:
    needs: stb
    name: ${{ matrix.system }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - { system: linux, runner: ubuntu-24.04 }
          - { system: windows, runner: windows-2022 }
          - { system: macos, runner: macos-15 }
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none

      - name: Get NSIS
        if: matrix.system == 'windows'
        run: |
          choco install nsis --yes --no-progress
          echo 'C:\Program Files (x86)\NSIS' >> "$GITHUB_PATH"

      - uses: actions/download-artifact@v4
        with:
          name: stb
          path: ${{ runner.temp }}/stb

      - name: Build
        env:
          MODEL_STUDIO_STB: ${{ runner.temp }}/stb
        run: python installer/build.py ${{ matrix.system }} --work "$RUNNER_TEMP/b"

      - uses: actions/upload-artifact@v4
        with:
          name: model-studio-${{ matrix.system }}
          path: dist/*
          compression-level: 0
          if-no-files-found: error

      - name: Install the .deb and the .run, and run doctor
        if: matrix.system == 'linux'
        run: |
          sudo apt-get update
          sudo apt-get install --yes xvfb ./dist/*.deb
          xvfb-run --auto-servernum model-studio doctor
          sudo apt-get remove --yes model-studio
          sh dist/*.run "$HOME/Model Studio"
          xvfb-run --auto-servernum "$HOME/Model Studio/bin/model-studio" doctor
          "$HOME/Model Studio/uninstall"

      - name: Install the setup.exe, and run doctor
        if: matrix.system == 'windows'
        shell: pwsh
        run: |
          $setup = Start-Process (Get-Item dist/*.exe).FullName -ArgumentList /S -Wait -PassThru
          if ($setup.ExitCode) { exit $setup.ExitCode }
          & "$env:LOCALAPPDATA\Programs\Model Studio\bin\model-studio.exe" doctor
          exit $LASTEXITCODE

      - name: Install the app, and run doctor
        if: matrix.system == 'macos'
        run: |
          hdiutil attach dist/*.dmg -readonly -mountpoint "$RUNNER_TEMP/image"
          ditto "$RUNNER_TEMP/image/Model Studio.app" "/Applications/Model Studio.app"
          "/Applications/Model Studio.app/Contents/MacOS/model-studio" doctor
