"""The cortical learning algorithm, as pure functions on binary and integer arrays of fixed shape.

A reconstruction of Fujino, Aoki, Takadama and Sato (doi:10.3233/HIS-230013), whose equations we did not have.
Nothing here sorts or, for a lane alone, scatters: either would keep a loop from being compiled whole.
"""
