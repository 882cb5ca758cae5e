"""Reading and writing checkpoints, without torch.

`folders` finds the files, `container` reads their headers and tensors, and `own_format` or
`conventions` (with the configuration that `schemes` parses) pairs each weight with its scale.
"""
