import pytest

from callgate.config.load import load_config
from callgate.yamlfile import FileError


@pytest.fixture
def config_loader(tmp_path):
    """A function that loads config text from `conf/c.yaml`, with only the given environment variables."""

    def load_text(text="", environ=None, **flags):
        path = tmp_path / "conf" / "c.yaml"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(path, environ=environ or {}, **flags)

    return load_text


@pytest.fixture
def config_error(config_loader, tmp_path):
    """A function that returns the error message for an invalid config, without the file's directory."""

    def get_error_message(*arguments, **flags):
        with pytest.raises(FileError) as caught:
            config_loader(*arguments, **flags)
        return str(caught.value).replace(f"{tmp_path}/conf/", "")

    return get_error_message
