"""Put a Chromium into a folder, without root and without touching the system."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def install_chromium(folder: Path) -> Path:
    """Return the program to run."""
    if chrome := shutil.which("google-chrome"):
        return Path(chrome)
    folder.mkdir(parents=True, exist_ok=True)
    # Not its derivatives: Ubuntu's package of that name only points to a snap.
    if sys.platform == "linux" and platform.freedesktop_os_release()["ID"] == "debian":
        print("Unpacking Debian's chromium, and the libraries it lacks, into .tools", flush=True)
        unpack_debian_packages(folder, "chromium", "chromium-common", "fonts-dejavu-core")
        return write_launcher(folder)
    print("Downloading Playwright's Chromium into .tools", flush=True)
    return download_with_playwright(folder)


def unpack_debian_packages(folder: Path, *names: str) -> None:
    """Unlike an installation, this runs no package's scripts, so it can start no service."""
    with tempfile.TemporaryDirectory() as state:
        Path(state).chmod(0o755)  # run by root, apt downloads as another user
        Path(state, "lists", "partial").mkdir(parents=True)
        Path(state, "archives", "partial").mkdir(parents=True)
        apt = ["apt-get", "-qq", "-o", "Debug::NoLocking=1"]
        apt += ["-o", f"Dir::State::lists={state}/lists", "-o", f"Dir::Cache={state}"]
        subprocess.run([*apt, "update"], check=True)
        download = ["install", "--download-only", "--reinstall", "--no-install-recommends"]
        subprocess.run([*apt, *download, *names], check=True)
        for package in Path(state, "archives").glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)


def write_launcher(folder: Path) -> Path:
    patterns = ("lib/*-linux-gnu", "usr/lib/*-linux-gnu", "usr/lib/*-linux-gnu/pulseaudio")
    libraries = ":".join(str(path) for pattern in patterns for path in folder.glob(pattern))
    fonts = folder / "fonts.conf"
    fonts.write_text(
        '<fontconfig><dir>/usr/share/fonts</dir><dir prefix="relative">usr/share/fonts</dir>'
        '<cachedir prefix="xdg">fontconfig</cachedir></fontconfig>\n'
    )
    command = ["env", f"LD_LIBRARY_PATH={libraries}", f"FONTCONFIG_FILE={fonts}"]
    command.append(str(folder / "usr/lib/chromium/chromium"))
    launcher = folder / "launch"
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    launcher.chmod(0o755)
    return launcher


def download_with_playwright(folder: Path) -> Path:
    from playwright.sync_api import sync_playwright

    os.environ["PLAYWRIGHT_BROWSERS_PATH"] = str(folder)
    install = [sys.executable, "-m", "playwright", "install", "--no-shell", "chromium"]
    subprocess.run(install, check=True)
    with sync_playwright() as playwright:
        return Path(playwright.chromium.executable_path)
