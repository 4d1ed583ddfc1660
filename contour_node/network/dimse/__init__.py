"""DICOM's classic network services: C-ECHO, C-STORE, C-FIND and C-MOVE."""
