!> Values at the interior nodes of a lattice, from a field's first sine modes.
module spde_points
   use, intrinsic :: iso_fortran_env, only: int64, real64
   use spde_fourier, only: fourier
   use spde_random, only: lanes, stream_size, fill_normals
   implicit none (type, external)
   private
   public :: fold_frames, transform_frames

   !> Frames that go side by side.
   integer(int64), parameter :: tile = lanes

contains

   !> On a lattice of `cells`, modes 2 l cells + m and 2 l cells - m are mode m and its negative.
   !> Sum each such class, with a normal draw times `spreads` and `scales` for its other modes.
   pure subroutine fold_frames(cells, modes, n, steps, frames, spreads, scales, stream, classes)
      integer(int64), intent(in) :: cells, modes, n, steps
      real(real64), intent(in) :: frames(modes, steps), spreads(n), scales(steps)
      integer(int64), intent(inout) :: stream(stream_size)
      real(real64), intent(out) :: classes(n, steps)
      integer(int64) :: first, t, base, m

      do first = 1, steps, tile
         call fill_normals(stream, min(tile, steps - first + 1)*n/lanes, classes(:, first:))
         do t = first, min(first + tile - 1, steps)
            classes(:, t) = classes(:, t)*spreads*scales(t)
            do base = 0, modes - 1, 2*cells
               do m = 1, min(cells - 1, modes - base)
                  classes(m, t) = classes(m, t) + frames(base + m, t)
               end do
               do m = max(1_int64, base + 2*cells - modes), cells - 1
                  classes(m, t) = classes(m, t) - frames(base + 2*cells - m, t)
               end do
            end do
         end do
      end do
   end subroutine fold_frames

   !> The sine transform, from classes to the `nodes`, which lie strictly between 0 and `cells`.
   !> A symmetric mixture of the classes makes it a real Fourier transform of length `cells`, and
   !> two tiles of frames are the real and imaginary parts of one. That leaves result k in row
   !> `slots`(k). `sines` are those of pi m / cells, and `x` and `y` are scratch space.
   pure subroutine transform_frames(cells, n, points, steps, classes, radices, slots, roots, &
                                    sines, nodes, weights, x, y, values)
      integer(int64), intent(in) :: cells, n, points, steps, radices(:)
      integer(int64), intent(in) :: slots(0:cells), nodes(points)
      real(real64), intent(in) :: classes(n, steps), roots(2, cells), sines(cells)
      real(real64), intent(in) :: weights(points)
      real(real64), intent(inout) :: x(tile, 2, 0:cells - 1), y(tile, 2, 0:cells + 1)
      real(real64), intent(out) :: values(points, steps)
      real(real64) :: odd(tile, 2)
      integer(int64) :: first, count, part, start, m, k, t

      do first = 0, steps - 1, 2*tile
         do part = 1, 2
            start = first + (part - 1)*tile
            count = min(tile, steps - start)
            if (count == tile) then
               call interleave(classes(:, start + 1:start + tile), y(:, :, 1:), part)
            else
               y(:, part, :) = 0
               do t = 1, count
                  y(t, part, 1:cells - 1) = classes(:cells - 1, start + t)
               end do
            end if
         end do
         x(:, :, 0) = 0
         do m = 1, cells - 1
            x(:, :, m) = (sines(m) + 0.5_real64)*y(:, :, m) &
                         + (sines(m) - 0.5_real64)*y(:, :, cells - m)
         end do
         call fourier(cells, radices, roots, x, y)
         ! Twice the transform: even nodes are imaginary parts, and odd ones sums of real parts.
         odd = -x(:, :, slots(0))
         do k = 0, cells/2
            associate (own => x(:, :, slots(k)), mirror => x(:, :, slots(cells - k)))
               odd = odd + (own + mirror)
               y(:, 1, 2*k) = own(:, 2) - mirror(:, 2)
               y(:, 2, 2*k) = mirror(:, 1) - own(:, 1)
               y(:, :, 2*k + 1) = odd
            end associate
         end do
         do part = 1, 2
            start = first + (part - 1)*tile
            count = min(tile, steps - start)
            do t = 1, count
               values(:, start + t) = weights*y(t, part, nodes)
            end do
         end do
      end do
   contains
      pure subroutine interleave(lines, packed, which)
         real(real64), intent(in) :: lines(n, tile)
         real(real64), intent(inout) :: packed(tile, 2, cells - 1)
         integer(int64), intent(in) :: which
         integer(int64) :: row

         do row = 1, cells - 1
            packed(:, which, row) = lines(row, :)
         end do
      end subroutine interleave
   end subroutine transform_frames

end module spde_points
