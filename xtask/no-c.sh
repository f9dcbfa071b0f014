#!/bin/sh
# Stands in for the C compiler and the archiver in `cargo xtask cross`, and makes empty files.
# A type check links nothing, and the real ones would need each system's own headers.
for argument; do
    case $argument in
    -out:*) touch "${argument#-out:}" ;;
    -Fo*) touch "${argument#-Fo}" ;;
    /*.o | /*.a) touch "$argument" ;;
    esac
done
