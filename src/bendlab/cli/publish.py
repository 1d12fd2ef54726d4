"""`bendlab publish DIR [FILE ...]`."""

from pathlib import Path

from rich.console import Console
from rich.text import Text

from bendlab.api.scene_io import load
from bendlab.engine.errors import InputError
from bendlab.hosts.site.builder import build_site_files, get_page_name
from bendlab.hosts.site.output_directory import write_site
from bendlab.lab.model.scene import Scene
from bendlab.lab.session.sharing import describe_user_data, extract_view

MAX_TITLE_LENGTH = 80


def publish(directory: Path, /, *files: Path) -> None:
    """Write the lab as a static web site, which needs no server and no installing.

    Args:
        directory: Where to write. Only files from an earlier publish are ever replaced.
        files: Scenes (.json) and lessons (.toml) for the class. The site opens on the first. Each
            page holds only what its scene's view needs. Name them all each time: the pages of any
            others are removed.
    """
    has_scene_suffix = directory.suffix.lower() in (".json", ".toml")
    if directory.is_file() or (has_scene_suffix and not directory.is_dir()):
        raise InputError(f"Expected a directory for the site first, got the file {directory}.")
    sources = _assign_page_names(files)
    scenes = {name: load(path) for name, path in sources.items()}
    pages = {name: _prepare_page(name, scenes[name], path) for name, path in sources.items()}

    console = Console(stderr=True)
    with console.status("") as status:

        def report_progress(step: str) -> None:
            if console.is_terminal:
                status.update(Text(f"{step}…"))
            else:
                console.print(Text(f"{step}…"))

        site = build_site_files(pages, report_progress)
    removed_names = write_site(directory, site)

    print(f"Wrote the site to {directory} ({sum(map(len, site.values())) / 1e6:.1f} MB).")
    for name, path in sources.items():
        print(f"  {name} opens {path}")
        _print_data_notice(scenes[name], pages[name])
    for name in removed_names:
        if name.endswith(".html"):
            print(f"  {name} is removed. To keep a page, name its file each time.")
    print("Copy the directory to any static host. To try it here, run this in it:")
    print("  python -m http.server --bind 127.0.0.1")


def _assign_page_names(paths: tuple[Path, ...]) -> dict[str, Path]:
    sources: dict[str, Path] = {}
    for path in paths:
        name = get_page_name(path)
        first_path = sources.setdefault(name, path)
        if not first_path.samefile(path):
            raise InputError(f"{first_path} and {path} would both be {name}. Rename one.")
    return sources


def _prepare_page(name: str, scene: Scene, path: Path) -> Scene:
    """Reduce `scene` to its view. If untitled, it is named after `path` for the library list."""
    try:
        page = extract_view(scene)
    except InputError as error:
        raise InputError(f"The scene of {name} cannot be published: {error}") from None
    if scene.title or scene.lesson:
        return page
    return page.replace(title=path.stem[:MAX_TITLE_LENGTH])


def _print_data_notice(original: Scene, published: Scene) -> None:
    included = describe_user_data(published)
    omitted = [item for item in describe_user_data(original) if item not in included]
    if original.shelf and not original.lesson:
        omitted.append("the networks and settings of other views")
    if included:
        print(f"    It makes your data public: {', '.join(included)}.")
    if omitted:
        print(f"    It holds only the {published.view} view. Left out: {', '.join(omitted)}.")
