# The message is on standard input, and what is printed streams to the caller.
printf 'One %s, coming up.\n' "$(cat)"
