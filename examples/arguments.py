"""What the experiments' command lines share."""

import argparse


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1; got {text}")
    return int(text)
