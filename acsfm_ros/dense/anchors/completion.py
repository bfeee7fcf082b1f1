class ShapeAnchors: pass
