"""Opens a page in headless Chromium, which can look up no host. Prints what it saw, and may save a screenshot."""

import base64
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

QUESTION = """({
    text: document.body.textContent,
    scripts: document.scripts.length,
    lines: [...document.querySelectorAll("polyline")].filter((line) => line.getBBox().width > 50).length,
    bands: document.querySelectorAll("polygon").length,
    images: [...document.images].map((image) => image.naturalWidth),
    overflows: document.documentElement.scrollWidth > innerWidth,
})"""
FLAGS = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--remote-debugging-pipe"]


class Browser:
    """Speaks the DevTools protocol on descriptors 3 and 4."""

    def __init__(self, profile):
        program = shutil.which("chromium-headless-shell") or "chromium"
        command = [program, *FLAGS, "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={profile}"]
        pipes = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh"]
        self.process = subprocess.Popen(pipes + command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.unread, self.events, self.session = b"", [], {}

    def until(self, wanted):
        while True:
            while b"\0" not in self.unread:
                self.unread += os.read(self.process.stdout.fileno(), 1 << 20) or sys.exit("Chromium has ended")
            text, self.unread = self.unread.split(b"\0", 1)
            self.events.append(json.loads(text))
            if wanted(self.events[-1]):
                return self.events[-1]

    def call(self, method, **params):
        self.process.stdin.write(
            json.dumps({"id": 1, "method": method, "params": params} | self.session).encode() + b"\0"
        )
        self.process.stdin.flush()
        return self.until(lambda message: "id" in message)["result"]

    def heard(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]


with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
    browser, address = Browser(profile), Path(sys.argv[1]).absolute().as_uri()
    target = browser.call("Target.createTarget", url="about:blank")
    browser.session = browser.call("Target.attachToTarget", targetId=target["targetId"], flatten=True)
    for domain in ["Page", "Network", "Log", "Runtime"]:
        browser.call(f"{domain}.enable")
    browser.call("Emulation.setDeviceMetricsOverride", width=1160, height=720, deviceScaleFactor=1, mobile=False)
    browser.events.clear()
    browser.call("Page.navigate", url=address)
    browser.heard("Page.loadEventFired") or browser.until(lambda event: event.get("method") == "Page.loadEventFired")
    seen = browser.call("Runtime.evaluate", expression=QUESTION, returnByValue=True)["result"]["value"]
    for path in sys.argv[2:3]:
        Path(path).write_bytes(
            base64.b64decode(browser.call("Page.captureScreenshot", captureBeyondViewport=True)["data"])
        )
    requested = [request["request"]["url"] for request in browser.heard("Network.requestWillBeSent")]
    seen["requests"] = [url for url in requested if url != address and not url.startswith("data:")]
    seen["console"] = browser.heard("Log.entryAdded", "Runtime.exceptionThrown", "Runtime.consoleAPICalled")
    browser.process.stdin.close()
    browser.process.wait()
print(json.dumps(seen))
