export const AUTHORS = 200;
export const POSTS = 10_000;
const COMMENTS = 50_000;

export const QUERIES = {
  'primary key': { keys: POSTS, sql: 'SELECT id, author_id, title, score FROM posts WHERE id = ?' },
  'list of 50': { keys: AUTHORS, sql: 'SELECT id, author_id, title, score FROM posts WHERE author_id = ? ORDER BY id' },
  'join with aggregation': {
    keys: AUTHORS,
    sql: `SELECT p.id, p.title, COUNT(*) AS comments, SUM(c.score) AS score
      FROM posts p JOIN comments c ON c.post_id = p.id WHERE p.author_id = ?
      GROUP BY p.id, p.title ORDER BY SUM(c.score) DESC, p.id LIMIT 5`,
  },
};

/** 200 authors with 50 posts each, and 5 comments on each post. Every query is served by an index. */
export function blogStatements(): string[] {
  const insert = (table: string, count: number, row: (id: number) => string): string =>
    `INSERT INTO ${table} VALUES ${Array.from({ length: count }, (_, id) => `(${id}, ${row(id)})`)}`;
  return [
    'CREATE TABLE authors (id INTEGER PRIMARY KEY, name VARCHAR(40))',
    `CREATE TABLE posts (id INTEGER PRIMARY KEY, author_id INTEGER, title VARCHAR(80), score INTEGER,
      FOREIGN KEY (author_id) REFERENCES authors (id))`,
    `CREATE TABLE comments (id INTEGER PRIMARY KEY, post_id INTEGER, score INTEGER,
      FOREIGN KEY (post_id) REFERENCES posts (id))`,
    'CREATE INDEX posts_by_author ON posts (author_id)',
    'CREATE INDEX comments_by_post ON comments (post_id)',
    insert('authors', AUTHORS, (id) => `'Author ${id}'`),
    insert('posts', POSTS, (id) => `${id % AUTHORS}, 'The title of post number ${id}', ${id % 7}`),
    insert('comments', COMMENTS, (id) => `${id % POSTS}, ${id % 11}`),
  ];
}
