"""All that looks at the stack, or at the private names of torch and the trainers.

There is a module for each library. What loaders ask too, which must not import torch, is in
`tokenlane._support.stack`.
"""
