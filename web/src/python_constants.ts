// Written by web/python_constants.py.

export const ARRAY_TYPES = ["uint8", "uint16", "uint32", "int32", "float32", "float64"] as const;
export const CHUNK_BYTES = 4194304 as const;
export const EXACT_TOLERANCE = 1e-12 as const;
export const MAX_DIAGRAM_UNITS = 16 as const;
export const MAX_FILE_BYTES = 600000000 as const;
export const MAX_FIXED_EXPONENT = 6 as const;
export const MAX_SHAPED_CLASSES = 10 as const;
export const MIN_FIXED_EXPONENT = -4 as const;
export const PUBLIC_PROTOCOL = "public" as const;
export const REGION_COLOR_COUNT = 13 as const;
export const RESTRICTED_PROTOCOL = "restricted" as const;
export const SCREEN_LIMITS = {"pane_size": {"min": 16, "max": 8192}, "pixel_ratio": {"min": 0.1, "max": 16}} as const;
export const TOKEN_PROTOCOL_PREFIX = "token." as const;
export const UNIT_COLOR_CODES = {"SILENT": 256, "DEAD": 257, "BROKEN": 258} as const;
export const VERDICTS = ["dead", "silent", "saturated", "alive"] as const;
