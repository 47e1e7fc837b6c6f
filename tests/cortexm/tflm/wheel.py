"""Which models the tflite-micro wheel runs. Some abort it, so it runs in a child process."""

import json
import os
import subprocess
import sys


def runs(contents):
    done = subprocess.run(
        [sys.executable, __file__],
        input=json.dumps([content.hex() for content in contents]),
        capture_output=True,
        text=True,
        check=True,
    )
    return json.loads(done.stdout.splitlines()[-1])


def main():
    from tflite_micro.python.tflite_micro import runtime

    contents, results = json.load(sys.stdin), []
    while len(results) < len(contents):
        reader, writer = os.pipe()
        if not (child := os.fork()):
            for content in contents[len(results) :]:
                try:
                    model = bytes.fromhex(content)
                    runtime.Interpreter.from_bytes(model, arena_size=2**16).invoke()
                    os.write(writer, b"1")
                except RuntimeError:
                    os.write(writer, b"0")
            os._exit(0)
        os.close(writer)
        with os.fdopen(reader) as stream:
            results += [digit == "1" for digit in stream.read()]
        if os.waitpid(child, 0)[1]:
            results.append(False)
    print(f"\n{json.dumps(results)}")


if __name__ == "__main__":
    main()
