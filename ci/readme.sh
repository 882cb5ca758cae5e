#!/usr/bin/env bash
# Runs the README's two commands as written there, in a fresh copy of the checkout.
source "$(dirname "$0")/common.sh"

# The first `sh` block of one line that installs the package and contains the given words.
readme_command() {
    awk -v words="$1" '
        $0 == "```" && opening == "```sh" && index(line, "pip install") && index(line, words) {
            print line
            found = 1
            exit
        }
        { opening = line; line = $0 }
        END { exit !found }
    ' README.md || fail "README.md has no one-line command with '$1'"
}

enter_scratch readme
copy_sources checkout
cd checkout
for words in pytest "fbgemm-py bench"; do
    command=$(readme_command "$words")
    echo "\$ $command"
    PIP_QUIET=2 bash -c "$command"
done
