"""A site that begins on a release, and is upgraded in place as by a package."""

import shutil

from .product import TODAY, Build
from .site import Site


class ReleasedSite(Site):
    """Has its own copy of the release, so that no path in its configs changes in an upgrade."""

    def __init__(self, release, pairing="inproc"):
        super().__init__(pairing)
        self.build = Build(release.folder, self.folder / "prefix")
        self.keyd.program = self.build.keyd
        shutil.copytree(release.prefix, self.build.prefix)

    def upgrade(self):
        """Replaces the programs with today's and restarts keyd. Applications run on."""
        running = self.keyd.process is not None
        self.keyd.stop()
        shutil.rmtree(self.build.prefix)
        shutil.copytree(TODAY.prefix, self.build.prefix)
        if running:
            self.keyd.start()
