"""Tables as people save them: reading, typing the columns in use, and writing back.

Private to the command line. Messages name the flags that `docs/files.md` describes.
"""
