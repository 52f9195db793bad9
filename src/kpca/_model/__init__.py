"""What a fit ends in, and all that is done with it afterwards.

`Model` builds on files, pre-images, gradients and a detector's record, and those on
`Expansion`. The folder may use `_backends` and every folder below that.
"""
