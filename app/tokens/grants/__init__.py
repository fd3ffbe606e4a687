"""The life of a grant: enrolling, refreshing, moving to a new key and revoking.

Three rules hold throughout. Never send a single-use value that is known to be spent or
superseded. Never overwrite a token that may be newer. Never leave a secret readable or weakly
keyed in silence.
"""
