/** The style sheet's colors, for drawing on canvases. */

import { createContext } from "preact";
import { useContext, useLayoutEffect, useState } from "preact/hooks";

const CSS_VARIABLES = [
  "surface",
  "foreground",
  "muted",
  "border",
  "content",
  "gold",
  "gate",
  "point",
  "target",
  "horizontal",
  "vertical",
  "font",
] as const;

/** The values of the variables in styles/theme.css. */
export type Theme = Record<typeof CSS_VARIABLES[number], string> & { isDark: boolean };

/** Provides the theme to a lab's components. */
export const ThemeContext = createContext<Theme>(null!);

/** Returns the theme of the enclosing lab. */
export function useTheme(): Theme {
  return useContext(ThemeContext);
}

/** Tracks the theme of `host`, and sets its `data-dark` attribute to match. */
export function useHostTheme(host: HTMLElement): Theme {
  const [theme, setTheme] = useState({} as Theme);
  useLayoutEffect(() => {
    const darkQuery = matchMedia("(prefers-color-scheme: dark)");
    function updateTheme() {
      const isDark = host.dataset.theme ? host.dataset.theme === "dark" : darkQuery.matches;
      host.toggleAttribute("data-dark", isDark);
      const style = getComputedStyle(host);
      const entries = CSS_VARIABLES.map((name) => [name, style.getPropertyValue(`--${name}`)]);
      setTheme({ ...Object.fromEntries(entries), isDark });
    }
    const attributeObserver = new MutationObserver(updateTheme);
    attributeObserver.observe(host, { attributeFilter: ["data-theme"] });
    // A detached element has no computed styles. Its first resize signals that it is attached.
    const attachObserver = new ResizeObserver(() => {
      if (!host.isConnected) return;
      attachObserver.disconnect();
      updateTheme();
    });
    attachObserver.observe(host);
    darkQuery.addEventListener("change", updateTheme);
    updateTheme();
    return () => {
      attributeObserver.disconnect();
      attachObserver.disconnect();
      darkQuery.removeEventListener("change", updateTheme);
    };
  }, [host]);
  return theme;
}
