# Every target sets up all that it needs: system libraries through apt, the rest in .venv* folders through uv.

OUT ?= out/$(shell date +%Y%m%d-%H%M%S)
TESTS ?= test
BENCHMARKS ?= video robustness gravity aids kernels estimators estimator_kernels scheduler photos dense anchors inputs long_runs live

UV := .venv-uv/bin/uv
PEERS := ../shared/tools/requirements.txt
OPEN3D_LIBRARIES := libegl1 libgl1 libgomp1 libusb-1.0-0 libx11-6
TEST_TOOLS := cmake g++ git iproute2

# What each test environment holds besides the package and ROS.
python.newest := 3.12
python.jazzy := 3.12
python.oldest := 3.10
versions.newest := -e '.[test,view]' 'ruff==0.17.*' 'mypy==2.5.*' types-PyYAML
versions.jazzy := -e '.[test]' 'numpy==1.26.*' 'opencv-python-headless==4.6.*'
versions.oldest := --resolution lowest-direct -e '.[test]' 'numpy==1.21.*'

export INPUT CAMERA OUT
# A sourced ROS must not leak into these environments.
unexport AMENT_PREFIX_PATH PYTHONPATH

.PHONY: demo run test test-newest test-jazzy test-oldest lint benchmark clean
.SECONDARY:

demo: .venv/ready
	@.venv/bin/acsfm demo -o "$$OUT"

run: $(if $(value INPUT),.venv/ready)
	@test -n "$$INPUT" || { echo "usage: make run INPUT=my.mp4 [CAMERA=camera.yaml] [OUT=folder] [ARGS=options]"; exit 2; }
	@.venv/bin/acsfm reconstruct "$$INPUT" -o "$$OUT" $${CAMERA:+--camera "$$CAMERA"} $(ARGS)

test: test-newest

test-newest test-jazzy test-oldest: test-%: .venv-%/ready
	.venv-$*/bin/python -m acsfm_ros.warm_up
	.ci/isolated .venv-$*/bin/python -m pytest -p no:cacheprovider --durations=10 $(TESTS)

lint: .venv-newest/ready
	.venv-newest/bin/ruff check .
	.venv-newest/bin/ruff format --check .
	.venv-newest/bin/mypy acsfm_ros

# `live` needs ROS, whose wheels slow the start of every Python beside them: the peers have their own environment.
benchmark: .venv-peers/ready $(if $(filter live,$(BENCHMARKS)),.venv-newest/ready)
	.venv-peers/bin/python -m acsfm_ros.warm_up
	for name in $(filter-out live,$(BENCHMARKS)); do .venv-peers/bin/python -m benchmarks.$$name || exit; done
	$(if $(filter live,$(BENCHMARKS)),.ci/isolated .venv-newest/bin/python -m benchmarks.live)

clean:
	rm -rf .venv .venv-*

$(UV):
	python3 -c 'import ensurepip' 2>/dev/null || .ci/apt-install python3-venv
	python3 -m venv .venv-uv
	.venv-uv/bin/python -m pip install --quiet uv

# $(call new_environment,PYTHON). uv uses an installed Python of that version, pyenv's included, or downloads one.
new_environment = $(if $(shell pyenv latest $(1) 2>/dev/null),PYENV_VERSION=$(1)) $(UV) venv --quiet --clear --python $(1) $(@D)
install = $(UV) pip install --quiet --compile-bytecode --python $(@D)

.venv/ready: setup.py | $(UV)
	.ci/apt-install $(OPEN3D_LIBRARIES)
	$(UV) venv --quiet --clear --python '>=3.10,<3.13' $(@D)
	$(install) -e .
	touch $@

.venv-peers/ready: setup.py $(PEERS) | $(UV)
	.ci/apt-install $(OPEN3D_LIBRARIES)
	$(call new_environment,3.11)
	$(install) -e . -r $(PEERS)
	touch $@

.venv-%/ready: setup.py .ci/ros.txt | $(UV)
	.ci/apt-install $(OPEN3D_LIBRARIES) $(TEST_TOOLS)
	$(call new_environment,$(python.$*))
	$(install) $(versions.$*)
	$(install) -r .ci/ros.txt
	.ci/tf2_msgs/install $(abspath $(@D))
	touch $@
