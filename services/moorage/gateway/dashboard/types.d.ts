// The page's own types. Those in `api` come from the gateway's, through tests/web/describe_api.py.

type Child = Node | string | number | false | null | undefined | Child[];

type Attributes = {
  style?: Record<string, string | number>;
  on?: { [Type in keyof HTMLElementEventMap]?: (event: HTMLElementEventMap[Type]) => unknown };
  [name: string]: unknown;
};

type TagOf<Selector> = Selector extends `${infer Tag}.${string}` ? Tag : Selector;
type ElementOf<Selector> = HTMLElementTagNameMap[TagOf<Selector> & keyof HTMLElementTagNameMap];

type Route = keyof api.Routes;
type RequestOf<R extends Route> = api.Routes[R]["request"];
type ReplyOf<R extends Route> = api.Routes[R]["reply"];
type ListRoute = {
  [R in Route]: ReplyOf<R> extends { items: unknown[]; next: string | null } ? R : never;
}[Route];

/** What the address bar holds. */
type View = Partial<
  Record<"page" | "project" | "instance" | "host" | "at" | "find" | "zoom" | "console", string>
>;
type Changes = { [Key in keyof View]: string | number | null };

/** How the API is told which instance is meant. */
type InstanceRef = { name: string; project: string };

/** What a form holds. A box that is not ticked is missing. */
type Values = Record<string, string | undefined>;

/** Something that a user may do, once they have seen what it will do. */
type Action = {
  title: string;
  /** On the button. */
  verb: string;
  /** It erases data or interrupts a guest. */
  isGrave?: boolean;
  fields?: Child;
  /** What would happen, with nothing changed. It throws if the cell would refuse. */
  plan: (values: Values) => Child | Promise<Child>;
  /** Sends the command under the key, and resolves to a sentence on what has begun. */
  run: (values: Values, key: string) => Promise<string>;
};

/** A host on the map, with the states of its instances that do not run. */
type MapHost = api.Tile & { not_running: Record<string, string | undefined> };
type FleetPicture = Omit<api.Picture, "hosts"> & { hosts: MapHost[]; key: string };
type Block = api.Bar["vgpus"][number];
