# Every parameter, at its default.
/**:
  ros__parameters:
    # Corners followed from frame to frame.
    max_tracks: 340
    # Video frames are halved for work until they fit this size.
    work_megapixels: 0.6
    # Build the dense cloud and the mesh.
    dense: true
    # Complete blank surfaces with shape anchors and planes.
    anchors: true
    # A file from `acsfm anchors build`; empty for the built-in one.
    anchor_database: ""
    # A file from `acsfm anchors train`; empty for the built-in one.
    anchor_forest: ""
    # The camera's height above the floor, as a source of scale; 0 if unknown.
    camera_height_m: 0.0
    # Pose frames in a loaded map without changing it.
    localize: false
    # A video, image folder, bag or camera device to read; empty for the image topic.
    source: ""
    # The image topic in a bag given as `source`, if it has several.
    source_topic: ""
    # The most times faster than real time to read `source`; 0 for no limit.
    source_speed: 1.0
    # A calibration file, which overrides `camera_info`.
    camera_file: ""
    # An image that is black where the frames are to be ignored.
    mask_file: ""
    # Where the map is kept and `save` writes; empty for `acsfm` in ROS's home folder.
    output_dir: ""
    # A map to continue, or to localise in; empty for a new one in `output_dir`.
    map_file: ""
    # The frame of all outputs.
    map_frame: "map"
    # The odometry's frame in TF, where there is no `odom` topic to name it.
    odom_frame: "odom"
    # Our own name for the optical frame. No other node may publish it.
    camera_frame: "acsfm_camera"
    # How far ahead map→odom is dated, so that lookups need not wait.
    transform_tolerance_s: 0.2
