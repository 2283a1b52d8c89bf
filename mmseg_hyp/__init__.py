"""Dense prediction with trustworthy uncertainty, as a plugin for MMSegmentation.

Importing this package loads and patches nothing. ``import mmseg_hyp.plugin`` registers its parts.
"""

__version__ = '0.1.0'
