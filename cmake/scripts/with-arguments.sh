#!/usr/bin/env bash
# Usage: with-arguments.sh TEXT COMMAND...
# Runs COMMAND with the words of TEXT appended. Quotes group words and nothing else is special, so
# a regular expression needs no escaping.
set -euo pipefail

text=$1
shift
word='' in_word='' quote=''
for ((i = 0; i < ${#text}; ++i)); do
  character=${text:i:1}
  if [[ $character == "$quote" ]]; then
    quote=''
  elif [[ -z $quote && $character == [\"\'] ]]; then
    quote=$character in_word=yes
  elif [[ -z $quote && $character == [[:space:]] ]]; then
    [[ -z $in_word ]] || set -- "$@" "$word"
    word='' in_word=''
  else
    word+=$character in_word=yes
  fi
done
if [[ -n $quote ]]; then
  echo "allocbench: unclosed $quote in: $text" >&2
  exit 2
fi
[[ -z $in_word ]] || set -- "$@" "$word"
exec "$@"
