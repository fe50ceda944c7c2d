"""Makes docs/web.png, from a site of made-up people. It needs Debian's chromium."""

import argparse
import io
import tempfile
from pathlib import Path

from PIL import Image, ImageOps
from rigs.page import DESKTOP, PHONE, chromium, configure, fill, serving, sign_in

NAMES = "Ana Example,Ben Sample,Cleo Madeup,Dev Placeholder,Eve Specimen,Finn Fiction,Gus Mockup,Hana Demo"
GAP, BACKGROUND = 20, "#d9ddd8"


def picture(page, size, url):
    page.set_viewport_size(size)
    page.goto(url)
    return ImageOps.expand(Image.open(io.BytesIO(page.screenshot())), GAP // 2, BACKGROUND)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", nargs="?", default=Path(__file__).parents[1] / "docs/web.png")
    out = parser.parse_args().out
    with tempfile.TemporaryDirectory() as folder:
        fill(Path(folder, "door.db"), NAMES.split(","), 600)
        with serving(configure(Path(folder))) as url, chromium() as browser:
            sign_in(page := browser.new_page(), url)
            left = picture(page, DESKTOP, f"{url}/history")
            right = picture(page, PHONE | {"height": DESKTOP["height"]}, f"{url}/people")
    both = Image.new("RGB", (left.width + right.width, left.height))
    both.paste(left)
    both.paste(right, (left.width, 0))
    ImageOps.expand(both, GAP // 2, BACKGROUND).save(out, optimize=True)


if __name__ == "__main__":
    main()
