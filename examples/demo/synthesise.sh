#!/bin/sh
# Speaks COUNT strings of digits with flite, into speech/. Needs a POSIX shell and flite.
set -eu

command -v flite >/dev/null || {
  echo "flite is not on PATH; run this through ./dev, whose environment has it" >&2
  exit 1
}
echo "This speech is synthetic: flite speaks $COUNT strings of digits in four voices."

# Sets $choice to one of its arguments. The generator is our own, so every machine picks alike.
state=1
pick() {
  state=$((state * 48271 % 2147483647))
  shift $((state % $#))
  choice=$1
}

mkdir -p speech
number=0
while [ "$number" -lt "$COUNT" ]; do
  pick 1 2 3 4
  words=$choice
  text=
  while [ "$words" -gt 0 ]; do
    pick zero one two three four five six seven eight nine
    text="${text:+$text }$choice"
    words=$((words - 1))
  done
  pick kal16 awb rms slt
  voice=$choice
  pick 0.8 0.9 1.0 1.1 1.2
  id=$(printf 'synthetic-%04d' "$number")
  flite -voice "$voice" --setf "duration_stretch=$choice" -t "$text" -o "speech/$id.wav"
  printf '{"audio": "%s.wav", "text": "%s", "speaker": "%s"}\n' "$id" "$text" "$voice"
  number=$((number + 1))
done >speech/manifest.jsonl
